"""Reads which calls a workflow makes of its flow, from its source.

statements   follows a handler's branches and loops
expressions  follows its values, and the functions that it gives its flow to
values       what an expression may stand for
origins      where each value comes from
shapes       writes down how a key or a condition is computed
paths        what is known at one place in the handler
calls        turns each call of the flow into a step, and checks it
"""
