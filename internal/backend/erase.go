package backend

import "context"

// Eraser is a [Backend] or a [Shared] whose storage keeps previous versions of records.
type Eraser interface {
	// CheckErase returns an error if Erase is certain to fail. It changes nothing.
	CheckErase(ctx context.Context) error
	// Erase removes the versions that commits replaced or deleted before the call.
	Erase(ctx context.Context) error
}
