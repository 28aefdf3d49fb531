"""Record the other hosts of a job that deepspeed starts through pdsh, over the same ssh access."""
