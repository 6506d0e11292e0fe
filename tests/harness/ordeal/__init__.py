"""Real users' jobs on real hosts, through SIGKILLs, full disks, clock steps and partitions.

orders     what the users ask for, and the scripts by which jobs record their own runs
client     the program that submits as a user
clerks     those programs, and what each has been answered
victim     a host, and all that can be done to it
course     the order of the faults
testimony  what the users, the jobs and the accounting log have to say afterwards
oracle     which promises were broken
"""
