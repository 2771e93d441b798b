// Package storagetest has a fake storage provider for testing hosts, and the contract
// tests for providers.
//
// [Fake] keeps filesystems and volumes in memory; give [Fake.Provider] to the storage
// provisioner. A test can make any call go wrong, reboot the machine, and inspect what
// the fake holds. Here the first create has its effect, and then fails:
//
//	fake := storagetest.NewFake()
//	fake.Inject(storagetest.Fault{Call: storagetest.Create, Mode: storagetest.FailAfter, Err: errors.New("timeout"), Times: 1})
//
// [TestProvider] checks a provider against the rules of [storage.Source] and
// [storage.Mounter], and of [storage.Grower] if it can grow storage. Chandler's own
// providers pass it. Run it on yours:
//
//	storagetest.TestProvider(t, func(t *testing.T) storagetest.Harness {
//		return storagetest.Harness{Provider: newProvider(t)}
//	})
package storagetest
