"""`local:` models, which Rota downloads and runs on llama.cpp.

`engine` runs in Rota's process and supervises `worker`, a child process. Only the worker imports
the libraries of the `local` extra, so ending it stops a download and frees all of their memory.
"""
