"""The one decode loop, its searches, and the driver that runs them on a back end."""
