"""The physics under the simulated world: antennas, rays, routes and blockage."""
