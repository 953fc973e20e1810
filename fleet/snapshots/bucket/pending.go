package bucket

import (
	"errors"
	"net/url"
)

func openFolder(*url.URL, Config) (Bucket, error) { return nil, errors.ErrUnsupported }
func openS3(*url.URL) (Bucket, error)             { return nil, errors.ErrUnsupported }
