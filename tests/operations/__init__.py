"""Operations through Nova's real API, on Nova's scheduler and on novasched, and compared."""
