mode: offline
project: router-heads
entity: ""
