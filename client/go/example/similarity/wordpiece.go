package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

const (
	maxTokens   = 512 // the model has no position past these
	longestWord = 100 // in characters; a longer one is unknown
)

// A vocabulary gives the ids of an uncased BERT's tokens.
type vocabulary map[string]int64

func readVocabulary(path string) (vocabulary, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	v, id := vocabulary{}, int64(0)
	for line := range strings.Lines(string(text)) {
		v[strings.TrimRight(line, "\r\n")] = id
		id++
	}
	for _, token := range []string{"[CLS]", "[SEP]", "[UNK]"} {
		if _, ok := v[token]; !ok {
			return nil, fmt.Errorf("%s is not a BERT's vocab.txt: it has no %s", path, token)
		}
	}
	return v, nil
}

var special = regexp.MustCompile(`\[(CLS|SEP|UNK|PAD|MASK)\]`)

// encode gives a sentence's ids, less those that the model has no room for.
func (v vocabulary) encode(sentence string) []int64 {
	ids := []int64{v["[CLS]"]}
	specials := special.FindAllString(sentence, -1)
	for i, text := range special.Split(sentence, -1) {
		for _, word := range words(text) {
			ids = append(ids, v.pieces(word)...)
		}
		if i < len(specials) {
			ids = append(ids, v[specials[i]])
		}
	}
	return append(ids[:min(len(ids), maxTokens-1)], v["[SEP]"])
}

// words drops case, accents and what is invisible. A mark of punctuation or an ideograph is a word.
func words(text string) []string {
	var spaced strings.Builder
	for _, r := range norm.NFD.String(text) {
		switch {
		case r == '\t' || r == '\n' || r == '\r':
			spaced.WriteByte(' ')
		case r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co, unicode.Mn):
		case unicode.IsPunct(r) || r < utf8.RuneSelf && unicode.IsSymbol(r) || isIdeograph(r):
			spaced.WriteString(" " + string(r) + " ")
		default:
			spaced.WriteRune(unicode.ToLower(r))
		}
	}
	return strings.Fields(spaced.String())
}

// isIdeograph knows the blocks that BERT does, which are fewer than Unicode's.
func isIdeograph(r rune) bool {
	return slices.ContainsFunc([][2]rune{
		{0x3400, 0x4dbf}, {0x4e00, 0x9fff}, {0xf900, 0xfaff},
		{0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f},
	}, func(block [2]rune) bool { return block[0] <= r && r <= block[1] })
}

// pieces takes the longest known start of a word, again and again.
func (v vocabulary) pieces(word string) (ids []int64) {
	unknown := []int64{v["[UNK]"]}
	rest := []rune(word)
	if len(rest) > longestWord {
		return unknown
	}
	for prefix, end := "", len(rest); len(rest) > 0; {
		if end == 0 {
			return unknown
		}
		if id, ok := v[prefix+string(rest[:end])]; ok {
			ids, rest = append(ids, id), rest[end:]
			prefix, end = "##", len(rest)
		} else {
			end--
		}
	}
	return ids
}
