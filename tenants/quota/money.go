package quota

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Money is an exact amount in billionths of a US dollar.
type Money int64

// The usual amounts.
const (
	Cent   Money = 10_000_000
	Dollar Money = 100 * Cent
)

var dollars = regexp.MustCompile(`^(\d{1,9})(?:\.(\d{1,9}))?$`)

// ParseMoney reads dollars, such as 20 or 0.000014, with no rounding.
func ParseMoney(text string) (Money, error) {
	parts := dollars.FindStringSubmatch(text)
	if parts == nil {
		return 0, fmt.Errorf("%.40q is not dollars, such as 20 or 0.000014, with at most 9 digits on each side of the point", text)
	}
	amount, err := strconv.ParseInt(parts[1]+parts[2]+strings.Repeat("0", 9-len(parts[2])), 10, 64)
	return Money(amount), err
}

// Decimal writes the dollars exactly, with two decimals or more.
func (m Money) Decimal() string {
	if m < 0 {
		return "-" + (-m).Decimal()
	}
	fraction := fmt.Sprintf("%09d", int64(m%Dollar))
	return fmt.Sprintf("%d.%s%s", int64(m/Dollar), fraction[:2], strings.TrimRight(fraction[2:], "0"))
}

func (m Money) String() string { return "$" + m.Decimal() }
