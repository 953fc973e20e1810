package stripeapi

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"

	"github.com/stripe/stripe-go/v76"
)

// Meter is one thing that is charged for by the unit.
type Meter struct {
	Name  string // of its events and its product
	Title string // as invoices show it
}

// Offer is a plan as Stripe sells it.
type Offer struct {
	Plan, Title           string
	FeeCents, CreditCents int64 // each month
	Rates                 []Rate
}

// Rate is the price of a meter's unit.
type Rate struct {
	Meter       Meter
	NanoDollars int64
	Used        bool // it is the price of what is really used, and not of what is reserved
}

// A price's amount is part of its name, so a change makes a new one and subscribers keep theirs.
func (o Offer) feeKey() string { return fmt.Sprintf("paddock_%s_fee_%d", o.Plan, o.FeeCents) }
func (o Offer) rateKey(r Rate) string {
	key := fmt.Sprintf("%s_%s_%d", r.Meter.Name, o.Plan, r.NanoDollars)
	if r.Used {
		key += "_used"
	}
	return key
}
func (o Offer) coupon() string { return fmt.Sprint(couponPrefix, o.CreditCents) }

const (
	couponPrefix = "paddock_credit_"
	nanosPerCent = 1e7
)

// ErrNotSetUp says that Stripe lacks an object that Setup makes.
var ErrNotSetUp = errors.New("the Stripe account lacks Paddock's present prices or meters: run paddock admin billing setup")

// Object is something that Setup found or made.
type Object struct {
	Kind    string `json:"kind"`
	Name    string `json:"name"`
	ID      string `json:"id"`
	Created bool   `json:"created"`
}

// setup is one run of Setup. After an error its steps do nothing.
type setup struct {
	*Client
	ctx     context.Context
	objects []Object
	err     error
}

// ensure makes an object unless find, which returns "" for none, has it. It returns the ID.
func (s *setup) ensure(kind, name string, find func() (string, error), create func(stripe.Params) (string, error)) string {
	for _, known := range s.objects {
		if known.Kind == kind && known.Name == name {
			return known.ID
		}
	}
	if s.err != nil {
		return ""
	}
	object := Object{Kind: kind, Name: name}
	var err error
	if object.ID, err = find(); missing(err) || (err == nil && object.ID == "") {
		object.Created = true
		object.ID, err = create(write(s.ctx, rand.Text()))
	}
	if err != nil {
		s.err = fmt.Errorf("the %s %s: %w", kind, name, err)
		return ""
	}
	s.objects = append(s.objects, object)
	return object.ID
}

// Setup makes the meters, products, prices and coupons that the offers need, and the portal's
// settings. It changes nothing that is there, so it is safe to repeat.
func (c *Client) Setup(ctx context.Context, offers []Offer) ([]Object, error) {
	s := &setup{Client: c, ctx: ctx}
	for _, offer := range offers {
		var metered []string
		for _, rate := range offer.Rates {
			meter, product := s.meter(rate.Meter), s.product(rate.Meter.Name, rate.Meter.Title)
			metered = append(metered, product)
			s.price(offer.rateKey(rate), &stripe.PriceParams{
				Product: &product, UnitAmountDecimal: new(float64(rate.NanoDollars) / nanosPerCent),
				Metadata:  map[string]string{planKey: offer.Plan, usedKey: strconv.FormatBool(rate.Used)},
				Recurring: &stripe.PriceRecurringParams{UsageType: new("metered"), Meter: &meter},
			})
		}
		if offer.FeeCents > 0 {
			s.price(offer.feeKey(), &stripe.PriceParams{
				Product: new(s.product("paddock_plan_"+offer.Plan, offer.Title)), UnitAmount: &offer.FeeCents, Recurring: &stripe.PriceRecurringParams{},
				Metadata: map[string]string{planKey: offer.Plan},
			})
		}
		if offer.CreditCents > 0 {
			s.credit(offer, metered)
		}
	}
	s.portal()
	return s.objects, s.err
}

// meter takes raw events and sums them. One with a time window would keep only the last event in it.
func (s *setup) meter(meter Meter) string {
	return s.ensure("meter", meter.Name, func() (string, error) { return s.findMeter(s.ctx, meter.Name) }, func(params stripe.Params) (string, error) {
		made, err := s.api.BillingMeters.New(&stripe.BillingMeterParams{
			Params: params, DisplayName: &meter.Title, EventName: &meter.Name,
			DefaultAggregation: &stripe.BillingMeterDefaultAggregationParams{Formula: new("sum")},
			CustomerMapping:    &stripe.BillingMeterCustomerMappingParams{Type: new("by_id"), EventPayloadKey: new(customerField)},
			ValueSettings:      &stripe.BillingMeterValueSettingsParams{EventPayloadKey: new(valueField)},
		})
		return made.ID, err
	})
}

func (s *setup) product(name, title string) string {
	return s.ensure("product", name, func() (string, error) {
		found, err := s.api.Products.Get(name, &stripe.ProductParams{Params: read(s.ctx)})
		return found.ID, err
	}, func(params stripe.Params) (string, error) {
		made, err := s.api.Products.New(&stripe.ProductParams{Params: params, ID: &name, Name: &title})
		return made.ID, err
	})
}

func (s *setup) price(key string, price *stripe.PriceParams) {
	s.ensure("price", key, func() (string, error) {
		found, err := s.findPrices(s.ctx, key)
		return found[key], err
	}, func(params stripe.Params) (string, error) {
		price.Params, price.LookupKey, price.Currency, price.Recurring.Interval = params, &key, new(currency), new("month")
		made, err := s.api.Prices.New(price)
		return made.ID, err
	})
}

// credit is a coupon for the metered products only, so that the meters stay equal to the ledger.
func (s *setup) credit(offer Offer, products []string) {
	s.ensure("coupon", offer.coupon(), func() (string, error) {
		found, err := s.api.Coupons.Get(offer.coupon(), &stripe.CouponParams{Params: read(s.ctx)})
		return found.ID, err
	}, func(params stripe.Params) (string, error) {
		made, err := s.api.Coupons.New(&stripe.CouponParams{
			Params: params, ID: new(offer.coupon()), Name: new("Monthly credit"), AmountOff: &offer.CreditCents, Currency: new(currency),
			Duration: new("forever"), AppliesTo: &stripe.CouponAppliesToParams{Products: stripe.StringSlice(products)},
		})
		return made.ID, err
	})
}

// portal lets a tenant cancel only at a period's end, when its usage is invoiced.
func (s *setup) portal() {
	s.ensure("portal", ownerKey, func() (string, error) { return s.findPortal(s.ctx) }, func(params stripe.Params) (string, error) {
		made, err := s.api.BillingPortalConfigurations.New(&stripe.BillingPortalConfigurationParams{
			Params: params, Metadata: map[string]string{ownerKey: "1"},
			BusinessProfile: &stripe.BillingPortalConfigurationBusinessProfileParams{Headline: new("Paddock")},
			Features: &stripe.BillingPortalConfigurationFeaturesParams{
				InvoiceHistory:      &stripe.BillingPortalConfigurationFeaturesInvoiceHistoryParams{Enabled: new(true)},
				PaymentMethodUpdate: &stripe.BillingPortalConfigurationFeaturesPaymentMethodUpdateParams{Enabled: new(true)},
				SubscriptionCancel:  &stripe.BillingPortalConfigurationFeaturesSubscriptionCancelParams{Enabled: new(true), Mode: new("at_period_end")},
				CustomerUpdate: &stripe.BillingPortalConfigurationFeaturesCustomerUpdateParams{
					Enabled: new(true), AllowedUpdates: stripe.StringSlice([]string{"address", "email", "name", "tax_id"}),
				},
			},
		})
		return made.ID, err
	})
}

func (c *Client) findMeter(ctx context.Context, name string) (string, error) {
	meters := c.api.BillingMeters.List(&stripe.BillingMeterListParams{ListParams: list(ctx), Status: new("active")})
	for meters.Next() {
		if meter := meters.BillingMeter(); meter.EventName == name {
			return meter.ID, nil
		}
	}
	return "", meters.Err()
}

// findPrices returns the IDs of prices by their keys.
func (c *Client) findPrices(ctx context.Context, keys ...string) (map[string]string, error) {
	found := map[string]string{}
	prices := c.api.Prices.List(&stripe.PriceListParams{ListParams: list(ctx), LookupKeys: stripe.StringSlice(keys)})
	for prices.Next() {
		found[prices.Price().LookupKey] = prices.Price().ID
	}
	return found, prices.Err()
}

func (c *Client) findPortal(ctx context.Context) (string, error) {
	all := c.api.BillingPortalConfigurations.List(&stripe.BillingPortalConfigurationListParams{ListParams: list(ctx), Active: new(true)})
	for all.Next() {
		if portal := all.BillingPortalConfiguration(); portal.Metadata[ownerKey] != "" {
			return portal.ID, nil
		}
	}
	return "", all.Err()
}
