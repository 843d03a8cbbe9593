"""How an agent follows a teacher, or the policy that it starts from, and is then let go."""
