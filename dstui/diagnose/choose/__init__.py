"""This package decides what came first. Kind counts before time, because victims often print and exit first.

The choice has four rounds, and a job on one host simply has nothing to choose in the third:

    in_launch.py   among one launch's errors (errors.py), deaths and reports (deaths.py), and a stop
    on_host.py     among one host's failed launches, and a hang
    among_hosts.py among the hosts' failures
    outside.py     whether a silent host, a lost link or Slurm's account explains the winner
"""
