"""Changes to what an agent learns from, such as reward scaling and GAIL's learned reward."""
