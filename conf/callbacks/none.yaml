# Named entries, as in +callbacks.mine._target_=my.Callback. They come after those that every fit has.
{}
