# What the gateway is known to fail: whole scenarios, or `scenario:check`. Any other failure is an error.
server:
  # Sampling. Connections to servers are shared, so a server's request has no one client to go to.
  - tools-call-sampling
  - input-required-result-basic-sampling
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400

  # Elicitation in the handshake era, for the same reason.
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums

  # Elicitation (and roots) in the stateless era. A result that asks for input ends as `input_required`.
  - input-required-result-basic-elicitation
  - input-required-result-basic-list-roots
  - input-required-result-request-state
  - input-required-result-multiple-input-requests
  - input-required-result-multi-round
  - input-required-result-missing-input-response
  - input-required-result-non-tool-request
  - input-required-result-result-type
  - input-required-result-tampered-state
  - input-required-result-capability-check
  - input-required-result-ignore-extra-params

  # Tasks are an extension that the gateway does not offer. Long work goes in a plan.
  - tasks-lifecycle
  - tasks-capability-negotiation
  - tasks-wire-fields
  - tasks-request-state-removal
  - tasks-mrtr-input
  - tasks-request-headers
  - tasks-dispatch-and-envelope
  - tasks-required-task-error
  - tasks-mrtr-composition
