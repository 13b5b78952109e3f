"""Back ends built on a runtime, which differ in how they keep what it has computed."""
