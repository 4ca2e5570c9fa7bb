COMMON_WORDS = {
    *("and", "another", "are", "but", "each", "for", "from", "has", "have", "not", "that"),
    *("the", "their", "they", "this", "under", "was", "were", "while", "with", "without", "you"),
}
