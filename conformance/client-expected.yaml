# What the upstream client is known to fail. Any other failure is an error.
client:
  # Elicitation. Connections are shared and the daemon has no user to ask, so the call ends as `input_required`.
  - elicitation-sep1034-client-defaults
  - sep-2322-client-request-state

  # Auth. Each of these needs an OAuth flow, and Warmline only sends the `headers` that it is given.
  - auth/authorization-server-migration
  - auth/basic-cimd
  - auth/client-credentials-basic
  - auth/client-credentials-jwt
  - auth/dpop
  - auth/dpop-nonce
  - auth/enterprise-managed-authorization
  - auth/iss-normalized
  - auth/iss-not-advertised
  - auth/iss-supported
  - auth/iss-supported-missing
  - auth/iss-unexpected
  - auth/iss-wrong-issuer
  - auth/metadata-default
  - auth/metadata-issuer-mismatch
  - auth/metadata-var1
  - auth/metadata-var2
  - auth/metadata-var3
  - auth/offline-access-not-supported
  - auth/offline-access-scope
  - auth/pre-registration
  - auth/resource-mismatch
  - auth/scope-from-scopes-supported
  - auth/scope-from-www-authenticate
  - auth/scope-omitted-when-undefined
  - auth/scope-retry-limit
  - auth/scope-step-up
  - auth/token-endpoint-auth-basic
  - auth/token-endpoint-auth-none
  - auth/token-endpoint-auth-post
  - auth/wif-jwt-bearer
