"""Single sign-on: `jwts` and `oidc` find a user's claims, and `bindings` turns those into a token."""
