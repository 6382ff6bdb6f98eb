"""An exported router behind the APIs of OpenAI and Anthropic. It needs neither torch nor pandas.

`server` listens, and `endpoints` takes each request from its arrival to its line in the log. On the way, `requests`
reads it, `intake` finds its conversation, `dispatch` makes the calls that the plan and failover ask for, `replies`
sends the answer, and a `record` gathers what happened for the `decision_log` and for `monitoring`.
"""
