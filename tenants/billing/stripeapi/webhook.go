package stripeapi

import (
	"encoding/json"
	"fmt"

	"github.com/stripe/stripe-go/v76/webhook"
)

// SignatureHeader holds a webhook's signature.
const SignatureHeader = "Stripe-Signature"

// WebhookCustomer checks a webhook's signature and age, and returns the customer that it is about, if any.
// Nothing else is taken from it, so neither its order, a repeat nor its API version matters.
func WebhookCustomer(payload []byte, signature, secret string) (string, error) {
	if err := webhook.ValidatePayload(payload, signature, secret); err != nil {
		return "", err
	}
	var event struct {
		Data struct {
			Object struct {
				Customer string `json:"customer"`
			} `json:"object"`
		} `json:"data"`
	}
	if err := json.Unmarshal(payload, &event); err != nil {
		return "", fmt.Errorf("the event is malformed: %w", err)
	}
	return event.Data.Object.Customer, nil
}
