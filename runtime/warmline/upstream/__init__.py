"""Reaching tool servers: child processes, carriers, connections and pools."""
