"""What a remote cell needs on both sides.

`names` finds what a cell reads, `own_modules` watches the user's modules, and `variables` keeps the namespaces in step.
`settings` and `hooks` do the same for IPython's own state. `shell` is the actor that runs cells, and `protocol` is what
it and the kernel say to each other. Nothing here draws in the notebook: that is `nbray.magics`.
"""
