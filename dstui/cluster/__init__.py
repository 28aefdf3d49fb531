"""The other hosts of a job that pdsh starts are reached and recorded here, over ssh."""
