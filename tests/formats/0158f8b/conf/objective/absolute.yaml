name: absolute
_target_: absolute.AbsoluteGain
scale: 2.0
