"""What Parzen, KNN, StudentT and Mixture share."""
