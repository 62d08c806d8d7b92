"""What StudentT and Mixture share: each label is one or more elliptical components, sampled with NUTS."""
