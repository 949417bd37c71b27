"""The servers, fakes and helpers that the tests share."""
