package storetest

import (
	"github.com/chandler-go/chandler/internal/storehooks"
	"github.com/chandler-go/chandler/state/store"
)

// These functions of package store are not exported. See storehooks.Hooks.
var (
	OpenBackend = storehooks.Get[store.Store, store.Config]().OpenBackend
	OpenShared  = storehooks.Get[store.Store, store.Config]().OpenShared
	ReadBackup  = storehooks.Get[store.Store, store.Config]().ReadBackup
)
