"""How a job or an allocation is doing, in one word and a reason.

Nomad's statuses say where something is in its life: a job whose every task crashes is `running`. A condition
says whether all is well. The API, the command line, the page and the metrics all get it from here.
"""
