package scrub

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const token = "ghp_Canary/0123456789+abcdefghijklmnopqrst"

func TestAnySplitGivesTheSameText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secrets := rapid.SliceOfN(rapid.StringMatching(`[ab]{4,50}`), 1, 3).Draw(t, "secrets")
		pieces := rapid.OneOf(rapid.SampledFrom(secrets), rapid.StringMatching(`[ab.]{0,60}`))
		text := []byte(strings.Join(rapid.SliceOfN(pieces, 0, 8).Draw(t, "pieces"), ""))
		var set Set
		want := bytes.Clone(text)
		for _, secret := range secrets {
			set.Add("a.test", secret)
			for i := range text {
				if bytes.HasPrefix(text[i:], []byte(secret)) {
					copy(want[i:], strings.Repeat("*", len(secret)))
				}
			}
		}
		var got []byte
		stream := set.Stream("a.test")
		for rest := bytes.Clone(text); len(rest) > 0; {
			n := rapid.IntRange(0, len(rest)).Draw(t, "size")
			got, rest = append(got, stream.Next(rest[:n])...), rest[n:]
		}
		if got = append(got, stream.End()...); !bytes.Equal(got, want) || set.String(string(text)) != string(want) {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}

func TestQuotedForms(t *testing.T) {
	var set Set
	set.Add("a.test", token)
	texts := []string{url.QueryEscape(token), strings.ReplaceAll(token, "/", `\/`)}
	for _, before := range []string{"", "a", "ab"} {
		texts = append(texts, base64.StdEncoding.EncodeToString([]byte(before+token+"!")))
	}
	for _, text := range texts {
		if got := set.String(text); strings.Count(got, "*") < len(token) {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func TestAnotherHostCannotGuessByPauses(t *testing.T) {
	var set Set
	set.Add("a.test", token)
	stream := set.Stream("b.test")
	if got := string(stream.Next([]byte(token[:9]))); got != token[:9] {
		t.Errorf("a right guess gave %q", got)
	}
	if got := string(stream.Next([]byte(token[9:]))); got != strings.Repeat("*", len(token)-9) {
		t.Errorf("the rest gave %q", got)
	}
}

func TestTheLongestUnusedIsForgotten(t *testing.T) {
	set := Set{values: map[string]*value{}}
	for i := range MaxValues - 1 {
		set.clock++
		set.values[fmt.Sprintf("v%04d", i)] = &value{forms: forms(fmt.Sprintf("v%04d", i)), used: set.clock}
	}
	for _, secret := range []string{"v0000", "fits", "evicts"} {
		set.Add("a.test", secret)
	}
	if got := set.String("v0000 v0001 v0002 evicts"); got != "***** v0001 ***** ******" {
		t.Error(got)
	}
}

func BenchmarkStream(b *testing.B) {
	for _, n := range []int{1, 20} {
		b.Run(fmt.Sprint(n, "-secrets"), func(b *testing.B) {
			var set Set
			for i := range n {
				set.Add("a.test", fmt.Sprint(i, token))
			}
			chunk, stream := make([]byte, 16<<10), set.Stream("a.test")
			_, _ = rand.NewChaCha8([32]byte{}).Read(chunk)
			b.SetBytes(int64(len(chunk)))
			for b.Loop() {
				stream.Next(chunk)
			}
		})
	}
}
