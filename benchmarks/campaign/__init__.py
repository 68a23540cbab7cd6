"""The fault campaign. docs/campaign.md gives its method."""
