package tmpfs

import (
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage/internal/metadir"
)

func memory() (state.Size, error) { return 0, metadir.CanMount(Name) }

func enlarge(string, state.Size) error { return metadir.CanMount(Name) }
