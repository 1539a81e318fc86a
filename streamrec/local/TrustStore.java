import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;

/** Usage: TrustStore.java CERTIFICATES STORE PASSWORD. Writes Java's own authorities, and those given, to STORE. */
class TrustStore {
    public static void main(String[] arguments) throws Exception {
        char[] password = arguments[2].toCharArray();
        var own = Path.of(System.getProperty("java.home"), "lib", "security", "cacerts");
        var store = KeyStore.getInstance(own.toFile(), password);
        try (var given = new FileInputStream(arguments[0]); var output = new FileOutputStream(arguments[1])) {
            for (var certificate : CertificateFactory.getInstance("X.509").generateCertificates(given)) {
                store.setCertificateEntry("given-" + store.size(), certificate);
            }
            store.store(output, password);
        }
    }
}
