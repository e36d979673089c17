"""What is read off a table: each column's kind (`columns`, `kinds`), and doubts (`checks`, `leaks`)."""
