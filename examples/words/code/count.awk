length($0) >= shortest { count[tolower($0)]++ }
END { for (word in count) print word "\t" count[word] }
