# Several processes on this machine. They share its cores evenly, unless trainer.threads says otherwise.
kind: joblib
workers: 2
