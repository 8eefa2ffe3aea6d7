"""`heads review`: the local page for labelling and auditing."""
