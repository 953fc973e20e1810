package wire

import (
	"encoding/json"
	"time"
)

// OptionalTime is a field of an update that can be absent, null or a time.
type OptionalTime struct {
	Set  bool
	Time *time.Time // nil is null
}

// IsZero makes encoding/json leave an absent field out.
func (o OptionalTime) IsZero() bool { return !o.Set }

// MarshalJSON implements json.Marshaler.
func (o OptionalTime) MarshalJSON() ([]byte, error) { return json.Marshal(o.Time) }

// UnmarshalJSON implements json.Unmarshaler.
func (o *OptionalTime) UnmarshalJSON(data []byte) error {
	o.Set = true
	return json.Unmarshal(data, &o.Time)
}
