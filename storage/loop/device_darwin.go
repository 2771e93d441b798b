package loop

import (
	"os"

	"github.com/chandler-go/chandler/storage/internal/metadir"
)

func supported() error { return metadir.CanMount(Name) }

func devices(string) ([]device, error) { return nil, supported() }

func withDevice(_, _ string, _ func(device, int) error) error { return supported() }

func (device) detach(string) error { return supported() }

func (device) refresh(string) error { return supported() }

func reserveDevice() (path string, release func()) { return "", func() {} }

func removeDevice(string) {}

func disableDiscard(string) {}

func allocate(*os.File, int64) error { return supported() }
