"""`ctxguard run`: one command behind a guard of its own.

Two processes share the work. `command` stays in the terminal and waits for the command. `server` is
the guard, in a session of its own, so that it can stay for a job that outlives the command.
"""
