"""What every kind of workload is made of: jobs, batches, steppers, devices and users' parts."""
