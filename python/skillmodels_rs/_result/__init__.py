"""What a fit returns, and all that follows from its estimates."""
