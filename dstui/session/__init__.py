"""Every reader comes in through a Session, which reads a job's files and has them diagnosed."""
