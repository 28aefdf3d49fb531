"""Evidence becomes a diagnosis here. Nothing in this package reads a file, runs a command or asks the time.

pipeline.py is the way in. Each step imports only those before it:

    launches/   tells the starts of ranks apart, and gives each its lines and processes
    incidents/  finds the candidates: errors, deaths, hangs, silent hosts, a scheduler's kill
    choose/     picks one by named rules, and settles its cause and its culprits: a Failure, without sentences
    causes/     has the headline, the evidence and the fixes of each cause
    describe/   writes the Diagnosis, once
"""
