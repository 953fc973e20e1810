package web

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Sentence gives a service's message a capital and a full stop. A first word that is a name, such as
// memory_mib or example.com, keeps its case.
func Sentence(text string) string {
	if text == "" {
		return ""
	}
	if word, _, _ := strings.Cut(text, " "); !strings.ContainsAny(word, "_./[-@") {
		first, size := utf8.DecodeRuneInString(text)
		text = string(unicode.ToUpper(first)) + text[size:]
	}
	if !strings.ContainsAny(text[len(text)-1:], ".?!") {
		text += "."
	}
	return text
}

// Timestamp is a time in full.
func Timestamp(at time.Time) string { return at.UTC().Format("2 Jan 2006, 15:04:05 UTC") }

// Date is the day of a time.
func Date(at time.Time) string { return at.UTC().Format("2 Jan 2006") }

func relative(at, now time.Time) string {
	switch distance := now.Sub(at); {
	case distance.Abs() < 10*time.Second:
		return "just now"
	case distance.Abs() > 60*24*time.Hour:
		return Date(at)
	case distance < 0:
		return "in " + Span(-distance)
	default:
		return Span(distance) + " ago"
	}
}

// Span is a length of time, in the one unit that suits it.
func Span(span time.Duration) string {
	switch {
	case span < time.Second:
		return fmt.Sprintf("%d ms", span.Milliseconds())
	case span < 10*time.Second:
		return Decimal(span.Seconds(), 1) + " s"
	case span < time.Minute:
		return fmt.Sprintf("%d s", span/time.Second)
	case span < 2*time.Hour:
		return fmt.Sprintf("%d min", span.Round(time.Minute)/time.Minute)
	case span < 48*time.Hour:
		return fmt.Sprintf("%d h", span.Round(time.Hour)/time.Hour)
	}
	return fmt.Sprintf("%.0f days", span.Hours()/24)
}

// Bytes is a size in binary units.
func Bytes(count int64) string {
	size, units := float64(count), []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return Decimal(size, 1) + " " + units[0]
}

// Count is a whole number with its thousands set apart.
func Count[T ~int | ~int32 | ~int64](count T) string {
	return grouped(strconv.FormatInt(int64(count), 10))
}

// Plural is a count with its noun.
func Plural(count int, one, many string) string {
	if count == 1 {
		return "1 " + one
	}
	return Count(count) + " " + many
}

// Decimal is a number with at most so many places.
func Decimal(number float64, places int) string {
	text := strconv.FormatFloat(number, 'f', places, 64)
	if places > 0 {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	return grouped(text)
}

// Dollars is an amount of money. What would round to nothing still shows as something.
func Dollars(amount float64) string {
	switch {
	case amount < 0:
		return "-" + Dollars(-amount)
	case amount > 0 && amount < 0.005:
		return "< $0.01"
	}
	return "$" + grouped(strconv.FormatFloat(amount, 'f', 2, 64))
}

func grouped(number string) string {
	end := strings.IndexByte(number+".", '.')
	for at := end - 3; at > 0 && number[at-1] != '-'; at -= 3 {
		number = number[:at] + "," + number[at:]
	}
	return number
}
