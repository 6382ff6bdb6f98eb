"""An exported router behind the OpenAI API. It needs neither torch nor pandas."""
