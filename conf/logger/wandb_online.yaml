mode: online
project: router-heads
entity: ""
