"""The server's side of brokers. It is imported when the first one calls.

An attempt is an ordinary job, with a script made from its JDL and a sandbox in its details.

desk        answers each request
admission   who an attempt runs as, and taking it in
script      the job's script
sandboxes   files on their way into the store, to the nodes and back
reports     what a job's state means to a broker
upkeep      dropping what is no longer needed
"""
