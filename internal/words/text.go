package words

import (
	"strings"
	"unicode"
)

// Head returns up to so many characters of a text, and then an ellipsis if there are more.
func Head(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most]) + "…"
	}
	return text
}

// OneLine returns the start of a text in so many characters, with nothing in it that would move a terminal's cursor.
func OneLine(text string, most int) string {
	line := make([]rune, 0, min(len(text), most))
	for _, r := range text {
		if unicode.IsSpace(r) || unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			r = ' '
		}
		if r == ' ' && (len(line) == 0 || line[len(line)-1] == ' ') {
			continue
		}
		if len(line) == most {
			return string(line[:most-1]) + "…"
		}
		line = append(line, r)
	}
	return strings.TrimSpace(string(line))
}
