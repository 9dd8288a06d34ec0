"""`rota chat`: an interactive or noninteractive session in the terminal."""
