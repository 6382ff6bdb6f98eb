"""The one reader of answers, which finds the result that an answer states, for grading and for agreement.

It needs only the standard library, and its time is linear in the text: whatever scans a whole answer does a bounded
amount of work at each place, and the rest reads a few passages of bounded length. Agreement rule 2 is defined by it.
"""
