// Similarity prints how alike each pair of sentences is, from -1 to 1, with a row for each sentence.
// The daemon must have MiniLM, as after: opctl load minilm minilm.safetensors
//
//	similarity vocab.txt "A cat sleeps." "The kitten naps." "Rates rose."
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"opd.example/opd"
)

// pad makes the rows as long as the longest, with zeros, and a mask of what was there before.
func pad(rows [][]int64) (ids, mask [][]int64) {
	longest := 0
	for _, row := range rows {
		longest = max(longest, len(row))
	}
	for _, row := range rows {
		zeros := make([]int64, longest-len(row))
		ids = append(ids, slices.Concat(row, zeros))
		mask = append(mask, slices.Concat(slices.Repeat([]int64{1}, len(row)), zeros))
	}
	return ids, mask
}

func run(ctx context.Context, vocabularyPath string, sentences []string) error {
	v, err := readVocabulary(vocabularyPath)
	if err != nil {
		return err
	}
	var rows [][]int64
	for _, sentence := range sentences {
		rows = append(rows, v.encode(sentence))
	}
	ids, mask := pad(rows)

	c, err := opd.Connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	embeddings, err := c.Call(ctx, "program::minilm", ids, mask)
	if err != nil {
		return err
	}
	// Each embedding has length 1, so their products are cosines.
	cosines, err := c.Call(ctx, "aten::linear", embeddings, embeddings)
	if err != nil {
		return err
	}
	numbers, err := opd.Read[float32](ctx, cosines)
	if err != nil {
		return err
	}
	for i, sentence := range sentences {
		for _, cosine := range numbers[i*len(sentences):][:len(sentences)] {
			fmt.Printf("%7.4f ", cosine)
		}
		fmt.Printf(" %q\n", sentence)
	}
	return nil
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: similarity VOCAB_TXT SENTENCE...")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}
